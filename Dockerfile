# One image for the operator and the workers.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS wheel
RUN pip install --no-cache-dir hatchling
COPY . /src
RUN cd /src && python -m hatchling build --target wheel

FROM ${BASE_IMAGE}
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# Pods cannot write bytecode. pip compiles what it installs, but the base image comes with none.
COPY constraints.txt /usr/share/kubereduce/
RUN python -m compileall -q -j 0 -x '/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && pip install -r /usr/share/kubereduce/constraints.txt \
 && echo 'kubereduce:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd

# Lets an image built on this one run `pip install` without becoming root.
ENV PYTHONUSERBASE=/opt/packages
RUN install -d -o 65532 -g 65532 /opt/packages

COPY --from=wheel /src/dist /usr/share/kubereduce/
RUN pip install --no-index /usr/share/kubereduce/*.whl

LABEL org.opencontainers.image.title=kubereduce org.opencontainers.image.licenses=Apache-2.0
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
WORKDIR /tmp
CMD ["python", "-m", "kubereduce_operator"]

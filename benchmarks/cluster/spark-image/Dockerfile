# The benchmark's code is mounted, so this image changes only with Spark.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN pip install -q --no-cache-dir pyspark==4.3.0
COPY . /peer
ENV JAVA_HOME=/peer/java PATH=/peer/java/bin:$PATH SPARK_HOME=/usr/local/lib/python3.12/site-packages/pyspark
ENTRYPOINT ["bash", "/peer/executor"]

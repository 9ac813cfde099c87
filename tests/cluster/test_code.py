"""Code, side files and requirements reach pods with no image build."""

from kubereduce_api.reasons import Reason
from tests.support.wheels import build_wheel, serve_wheels

JOB = """
def mapper(key, line, ctx):
    for word in line.split():
        if word != open(ctx.file("stop")).read():
            yield word, 1

reducer = sum
"""
NEEDS_A_PACKAGE = """
from shouting import shout

def mapper(key, line):
    yield shout(line), 1

def reducer(line, ones):
    yield shout(line), sum(ones)
"""


def test_code_from_a_config_map_a_file_and_a_wheel(namespace, tmp_path):
    bucket = namespace.bucket
    bucket.write("in/a.txt", "the cat and the cat")
    namespace.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "jobs"}, "data": {"count.py": JOB}})
    wheel = build_wheel(tmp_path, "counting", "1.0", {"counting/__init__.py": "", "counting/job.py": JOB})
    sources = {
        "config-map": {"configMap": {"name": "jobs", "key": "count.py"}},
        "file": {"url": bucket.write("code/job.py", JOB)},
        "wheel": {"url": bucket.write(f"code/{wheel.name}", wheel.read_bytes()), "module": "counting.job"},
    }
    files = {"stop": bucket.write("stop.txt", "the")}
    for job in [namespace.apply(code, name, files=files) for name, code in sources.items()]:
        job.wait()
        assert job.parts() == {"part-00000.tsv": b"and\t1\ncat\t2\n"}


def test_requirements_are_installed_in_each_pod_or_say_why_not(cluster, namespace, tmp_path):
    namespace.bucket.write("in/a.txt", "hey")
    build_wheel(tmp_path, "marks", "1.0", {"marks.py": "MARK = '!'"})
    shouting = {"shouting.py": "from marks import MARK\ndef shout(text): return text.upper() + MARK"}
    build_wheel(tmp_path, "shouting", "1.0", shouting, requires=["marks", "pyarrow"])
    with serve_wheels(tmp_path, cluster.host) as variables:
        env = [{"name": name, "value": value} for name, value in variables.items()]
        template = {"spec": {"containers": [{"name": "worker", "env": env}]}}
        job = namespace.apply(NEEDS_A_PACKAGE, requirements=["shouting>=1"], podTemplate=template)
        unmet = namespace.apply(NEEDS_A_PACKAGE, "unmet", requirements=["shouting>=2"], podTemplate=template)
        failure = unmet.wait_for(lambda status: status.failures, "a failure").failures[0]
        unmet.delete()
        job.wait()
    assert job.parts() == {"part-00000.tsv": b"HEY!!\t1\n"}
    assert failure.reason is Reason.POD_CANNOT_START
    assert "shouting>=2" in failure.message

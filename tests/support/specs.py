"""Specs on which the models and the API server must agree."""

from kubereduce_api import limits

MINIMAL = {
    "code": {"inline": "def mapper(key, value): yield value, 1"},
    "input": {"paths": ["s3://data/in/"]},
    "output": {"path": "s3://data/out/"},
}

# Each is laid over MINIMAL.
GOOD = {
    "minimal": {},
    "config-map": {"code": {"configMap": {"name": "code"}}},
    "module": {"code": {"module": "my.job"}},
    "url": {"code": {"url": "s3://data/job.py"}},
    "archive": {"code": {"url": "s3://data/JOB.ZIP", "module": "my.job"}},
    "mixed-paths": {"input": {"paths": ["s3://a/", {"path": "s3://b/", "format": "fixed", "recordSize": "1Ki"}]}},
    "custom-input": {"input": {"format": "custom"}},
    "sizes": {"input": {"paths": ["s3://a/"], "format": "fixed", "recordSize": 100, "splitSize": "0.5Gi"}},
    "whole-cpu": {"map": {"resources": {"requests": {"cpu": 1, "memory": "1Gi"}}}},
    "half-cpu": {"reduce": {"resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": "1500m"}}}},
    "pod-template": {"podTemplate": {"metadata": {"labels": {"a": "b"}}, "spec": {"nodeSelector": {"a": "b"}}}},
    "requirements": {"requirements": ["nltk>=3.9", "a @ https://example.org/a-1-py3-none-any.whl"]},
    "longest-code": {"code": {"inline": "#" * limits.MAX_INLINE_CODE_CHARS}},
    "most-paths": {"input": {"paths": [f"s3://a/{n}" for n in range(limits.MAX_INPUT_PATHS)]}},
}

# With what the API server's message must hold.
BAD = {
    "no-source": ({"code": {}}, "spec.code", "exactly one of inline, configMap, url and module"),
    "two-sources": ({"code": {"inline": "x", "module": "y"}}, "spec.code", "exactly one of"),
    "file-and-module": ({"code": {"url": "s3://a/job.py", "module": "y"}}, "spec.code", "exactly one of"),
    "bare-archive": ({"code": {"url": "s3://a/job.whl"}}, "spec.code.module", "needs `module`"),
    "long-code": ({"code": {"inline": "#" * (limits.MAX_INLINE_CODE_CHARS + 1)}}, "spec.code.inline", "Too long"),
    "no-paths": ({"input": {}}, "spec.input.paths", "at least one file, folder or glob"),
    "empty-paths": ({"input": {"paths": []}}, "spec.input.paths", "at least one file, folder or glob"),
    "blank-path": ({"input": {"paths": [""]}}, "spec.input.paths[0]", "at least 1 chars"),
    "entry-without-path": ({"input": {"paths": [{"format": "csv"}]}}, "spec.input.paths[0].path", "Required"),
    "entry-format": ({"input": {"paths": [{"path": "a", "format": "xml"}]}}, "spec.input.paths[0].format", '"jsonl"'),
    "format": ({"input": {"paths": ["a"], "format": "json"}}, "spec.input.format", '"jsonl"'),
    "fixed": ({"input": {"paths": ["a"], "format": "fixed"}}, "spec.input.recordSize", "needs recordSize"),
    "size-unit": ({"input": {"paths": ["a"], "splitSize": "64MB"}}, "spec.input.splitSize", "such as 64Mi"),
    "size-zero": ({"input": {"paths": ["a"], "splitSize": "0Mi"}}, "spec.input.splitSize", "one byte or more"),
    "no-output": ({"output": {}}, "spec.output.path", "Required"),
    "reducers": ({"reducers": -1}, "spec.reducers", "greater than or equal to 0"),
    "order": ({"reducers": 0, "totalOrder": True}, "spec.reducers", "set reducers to 1 or more"),
    "workers": ({"map": {"workers": 0}}, "spec.map.workers", "greater than or equal to 1"),
    "memory": ({"map": {"resources": {"limits": {"memory": "2GB"}}}}, "spec.map.resources.limits.memory", "2GB"),
    "number-param": ({"params": {"k": 5}}, "spec.params.k", "must be of type string"),
    "large-params": ({"params": {"k": "x" * limits.MAX_PARAMS_CHARS}}, "spec.params", "pass large data in `files`"),
    "pip-option": ({"requirements": ["--pre"]}, "spec.requirements", "pip options are not accepted"),
    "misspelt": ({"reducer": 3}, "spec.reducer", "unknown field"),
    "pod-field-astray": ({"podTemplate": {"nodeSelector": {}}}, "spec.podTemplate.nodeSelector", "unknown field"),
}

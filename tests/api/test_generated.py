import pytest
from pydantic import BaseModel

from kubereduce_api.crd import definition, reference
from kubereduce_api.crd.schema import structural_schema
from tests.support.tools import ROOT


@pytest.mark.parametrize(
    ("path", "render"),
    [
        ("crds/mapreducejobs.yaml", definition.render),
        ("charts/kubereduce/files/mapreducejobs.yaml", definition.render),
        ("docs/reference.md", reference.render),
    ],
)
def test_generated_files_match_the_models(path, render):
    assert (ROOT / path).read_text() == render(), "run `make generate`"


@pytest.mark.parametrize("annotation", [set[str], tuple[int, str], list[int] | list[str]])
def test_a_field_that_a_crd_cannot_express_is_refused(annotation):
    class Odd(BaseModel):
        field: annotation

    with pytest.raises(ValueError, match="cannot express"):
        structural_schema(Odd, defaults=True)

"""Prints the CRD, or the field reference. `make generate` saves both."""

import argparse

from kubereduce_api.crd import definition, reference

parser = argparse.ArgumentParser(prog="python -m kubereduce_api.crd", description=__doc__)
parser.add_argument("--reference", action="store_true", help="print the field reference, as Markdown")
print(reference.render() if parser.parse_args().reference else definition.render(), end="")

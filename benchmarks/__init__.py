"""Times kubereduce beside its peers. See README.md."""

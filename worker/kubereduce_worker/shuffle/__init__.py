"""How pairs get from one stage to the next: partitioned, written to scratch, fetched and sorted."""

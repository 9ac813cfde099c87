"""The map, reduce and sample tasks: calling the job's functions on their input, and passing on what they yield."""

"""What exists only so that the imports of MXNet's programs succeed. `table` lists all of it."""

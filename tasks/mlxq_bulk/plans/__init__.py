"""A plan turns a row into jobs, and their results into an answer. Each bulk command has one."""

"""The work of `mlxq tune`. Start reading at run.py."""

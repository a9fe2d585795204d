"""The `mlxq` command. Its modules import the worker late, so that `--help` stays quick."""

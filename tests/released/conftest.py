from tests.integration.conftest import bare, mlxq, system  # noqa: F401

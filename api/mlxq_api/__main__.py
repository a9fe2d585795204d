from mlxq_api.cli.main import main

main()

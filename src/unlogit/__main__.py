from unlogit.cli.main import main

main()

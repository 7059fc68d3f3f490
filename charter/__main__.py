from charter.launch.cli import main

main()

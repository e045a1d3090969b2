from maskscore.cli import main

main()

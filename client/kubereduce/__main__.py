from kubereduce.cli import main

main()

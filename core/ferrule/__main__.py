from ferrule._cli import main

main()

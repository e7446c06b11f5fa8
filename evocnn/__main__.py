from evocnn.cli import main

main()

from torchgat.cli import main

main()

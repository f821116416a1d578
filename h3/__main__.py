from h3.cli import main

main()

from h3.cli import program

program()

from fieldsight.cli import main

main()

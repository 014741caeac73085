from fedsense.cli import main

main()

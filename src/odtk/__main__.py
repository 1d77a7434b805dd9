from odtk.cli import main

main()

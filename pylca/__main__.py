from pylca._cli import main

main()

from trajbench.cli import main

main()

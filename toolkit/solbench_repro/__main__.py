from solbench_repro.cli import main

main()

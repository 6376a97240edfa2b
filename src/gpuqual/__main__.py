from gpuqual.cli import main

main()

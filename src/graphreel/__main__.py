from graphreel.cli import main

main(prog_name="graphreel")

"""`python -m grcnn`, which is also how torchrun starts it."""

from grcnn.cli.main import main

if __name__ == "__main__":
    main()

"""`python -m scdeconv`."""

from scdeconv.cli import main

if __name__ == "__main__":
    main()

"""`python -m imgpca`."""

from imgpca.cli.main import main

if __name__ == "__main__":
    main()

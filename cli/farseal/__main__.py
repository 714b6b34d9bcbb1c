"""`python -m farseal`"""

from farseal.main import main

if __name__ == "__main__":
    main()

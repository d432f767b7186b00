from multiprocessing import freeze_support

from tkgqa.cli import main

if __name__ == "__main__":
    freeze_support()
    main()

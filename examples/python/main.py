"""Sorts a file in a sandbox, without Inspect: python examples/python/main.py"""

import asyncio

import paddock


async def main() -> None:
    async with paddock.Run() as run, run.sandbox(image="localhost/paddock-host", profile="H1.N2") as sandbox:
        box = sandbox.default
        await box.write_file("/tmp/words", "pear\napple\n")
        result = await box.exec(["sort", "/tmp/words"], timeout=30)
        print(result.stdout, end="")


if __name__ == "__main__":
    asyncio.run(main())

"""listen.py URL: prints what ComfyUI's websocket sends as JSON Lines. It runs in ComfyUI's Python, for aiohttp."""

import asyncio
import base64
import json
import sys

import aiohttp

# A binary message starts with its type, and a preview then has its format.
PREVIEW = (1).to_bytes(4, "big")


async def listen(url):
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        async for message in socket:
            if message.type == aiohttp.WSMsgType.TEXT:
                print(message.data, flush=True)
            elif message.data.startswith(PREVIEW):
                print(json.dumps({"type": "preview", "data": base64.b64encode(message.data[8:]).decode()}), flush=True)


asyncio.run(listen(sys.argv[1]))

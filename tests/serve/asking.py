"""Searches as a client sends them."""

import io


def encoded(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def send(client, content=None, **fields):
    return client.post("/api/search", files=None if content is None else {"image": ("photo", content)}, data=fields)


def search(client, content=None, **fields):
    response = send(client, content, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def column(answer, name):
    return [result[name] for result in answer["results"]]

"""A FastAPI shop with planted flaws. Paths need nested values, names that the client chooses, and tokens."""

import itertools
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Response, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

TOKEN = "s3cret/Token+value"
VOUCHER = "OPEN-SESAME"


class User(BaseModel):
    id: int
    login: str


class NewUser(BaseModel):
    login: str


class NewShop(BaseModel):
    name: str = Field(pattern="^[a-z0-9]+$")
    slogan: str | None = None


class Shop(BaseModel):
    name: str
    owner: User


class NewOrder(BaseModel):
    count: int = Field(ge=0)
    note: str = ""
    gift: bool = False


class Order(BaseModel):
    id: int
    number: int
    count: int


class Category(BaseModel):
    title: str
    children: list["Category"] = []


class Voucher(BaseModel):
    code: str


def make_app():
    users = {1: User(id=1, login="alice")}
    shops, orders, labels, notes, locks = {}, {}, {}, {}, set()
    ids = itertools.count(70_001)

    async def signed_in(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
        if given.credentials != TOKEN or 1 not in users:
            raise HTTPException(401)

    app = FastAPI(title="Shop <script>alert(1)</script>", dependencies=[Depends(signed_in)])
    app.state.users = users

    def find(table, key):
        if key not in table:
            raise HTTPException(404)
        return table[key]

    @app.exception_handler(ZeroDivisionError)
    async def leak(request, error):
        said = f"{error} in {request.url.path} <img src=x> for {request.headers['authorization']}"
        return JSONResponse({"detail": said}, 500)

    @app.get("/me")
    async def me() -> User:
        return users[1]

    @app.delete("/me")
    async def close_account():
        del users[1]

    @app.get("/users")
    async def list_users() -> list[User]:
        return list(users.values())

    @app.post("/users", status_code=201)
    async def add_user(new: NewUser) -> User:
        user = User(id=next(ids), login=new.login)
        users[user.id] = user
        return user

    @app.delete("/users/{user_id}", status_code=204)
    async def delete_user(user_id: int):
        del users[find(users, user_id).id]

    @app.post("/my/shops", status_code=201)
    async def open_shop(new: NewShop) -> Shop:
        if ("alice", new.name) in shops:
            raise HTTPException(409)
        shops["alice", new.name] = Shop(name=new.name, owner=users[1])
        return shops["alice", new.name]

    @app.get("/shops/{owner}/{shop}")
    async def get_shop(owner: str, shop: str) -> Shop:
        return find(shops, (owner, shop))

    @app.post("/shops/{owner}/{shop}/orders", status_code=201)
    async def add_order(owner: str, shop: str, new: NewOrder) -> Order:
        find(shops, (owner, shop))
        order = Order(id=next(ids), number=next(ids), count=new.count)
        orders[owner, shop, order.number] = order
        return order

    @app.get("/shops/{owner}/{shop}/orders/{index}")
    async def get_order(owner: str, shop: str, index: int) -> Order:
        return find(orders, (owner, shop, index))

    @app.delete("/shops/{owner}/{shop}/orders/{index}", status_code=204)
    async def delete_order(owner: str, shop: str, index: int):
        find(orders, (owner, shop, index))
        del orders[owner, shop, index]

    @app.get("/shops/{owner}/{shop}/orders/{index}/share")
    async def share(owner: str, shop: str, index: int, people: int = 5, currency: str = "EUR"):
        return {"each": find(orders, (owner, shop, index)).count // people}  # Flaw: nobody to share among.

    @app.get("/shops/{owner}/{shop}/orders/{index}/receipt", response_model=Order)
    async def receipt(owner: str, shop: str, index: int):
        order = find(orders, (owner, shop, index))
        return JSONResponse({**order.model_dump(), "count": str(order.count)})  # Flaw: text for a number.

    @app.put("/labels/{name}", status_code=204)
    async def put_label(name: str):
        labels[name] = name

    @app.get("/labels/{name}")
    async def get_label(name: str):
        return find(labels, name)

    @app.delete("/labels/{name}", status_code=204)
    async def delete_label(name: str):
        find(labels, name)  # Flaw: it stays.

    @app.post("/notes", status_code=201, response_class=Response)
    async def add_note(text: Annotated[str, Form()]):
        notes[key := f"n{next(ids)}"] = text
        return Response(status_code=201, headers={"Location": f"/notes/{key}"})

    @app.get("/notes/{note_id}")
    async def get_note(note_id: str, x_zone: Annotated[str, Header()], theme: Annotated[str, Cookie()]):
        return {"size": len(find(notes, note_id))}

    @app.post("/uploads")
    async def upload(file: UploadFile, caption: Annotated[str, Form()]):
        return {"size": len(await file.read())}

    @app.post("/categories")
    async def add_categories(categories: Annotated[list[Category], Field(min_length=1)]):
        return {"added": len(categories)}

    @app.post("/vouchers")
    async def redeem(voucher: Voucher):
        if voucher.code != VOUCHER:
            raise HTTPException(400, "unknown voucher")

    @app.post("/shops/{owner}/{shop}/unlock")
    async def unlock(owner: str, shop: str, voucher: Voucher):
        if voucher.code != VOUCHER:
            raise HTTPException(400, "unknown voucher")
        locks.add(find(shops, (owner, shop)).name)

    @app.get("/shops/{owner}/{shop}/vault")
    async def vault(owner: str, shop: str):
        if find(shops, (owner, shop)).name not in locks:
            raise HTTPException(409, "unlock the shop first")

    return app

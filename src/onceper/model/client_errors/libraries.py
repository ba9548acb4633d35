"""The libraries that are known by name. Each name stands for a module and everything below it."""


class Modules:
    def __init__(self, names: str) -> None:
        self._prefixes = tuple(f"{name}." for name in names.split())

    def __contains__(self, module: str) -> bool:
        return f"{module}.".startswith(self._prefixes)


# Stripe is among them because its errors do not name the method, and its frames do.
HTTP_CLIENTS = Modules("aiohttp http.client httpcore httpx requests stripe urllib urllib3")

SMTP_CLIENTS = Modules("aiosmtplib smtplib")

DRIVERS = Modules("""
    aiopg asyncpg pg8000 psycopg psycopg2 psycopg_binary psycopg_c psycopg_pool
    aiosqlite apsw duckdb sqlite3
    MySQLdb aiomysql asyncmy mariadb mysql pymysql
    cx_Oracle oracledb pymssql pyodbc
    databases django.db onceper.store peewee sqlalchemy tortoise
    cassandra clickhouse_driver motor neo4j pymongo
    aioredis coredis django_redis redis valkey
    aiocache aiomcache bmemcached diskcache django.core.cache memcache pylibmc pymemcache
""")

# These turn a cancellation into a TimeoutError.
TIMERS = Modules("anyio async_timeout asyncio")

# These wait or move bytes for whoever called them, so their frames do not say whose failure it is.
PLUMBING = Modules("""
    aiohappyeyeballs anyio async_timeout asyncio concurrent contextlib eventlet gevent
    queue selectors socket ssl threading
""")

# Their errors are replies that a server means to give, and show no request.
WEB_FRAMEWORKS = Modules("""
    aiohttp.web_exceptions bottle cherrypy falcon fastapi litestar ninja pyramid quart
    rest_framework sanic starlette tornado.web webob werkzeug
""")


def is_client(module: str) -> bool:
    return module in HTTP_CLIENTS or module in SMTP_CLIENTS


def is_client_or_driver(module: str) -> bool:
    return is_client(module) or module in DRIVERS

//! Statements that run on either engine.

use std::borrow::Cow;

use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Executor, FromRow, SqliteConnection};
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

use crate::{Error, postgres};

pub enum Connection {
    Sqlite(SqliteConnection),
    Postgres(postgres::Connection),
}

impl Connection {
    /// Any number of statements, without parameters.
    pub async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        match self {
            Self::Sqlite(sqlite) => Ok(sqlite.execute(AssertSqlSafe(sql)).await.map(drop)?),
            Self::Postgres(postgres) => Ok(postgres.client.batch_execute(sql).await?),
        }
    }

    /// As [`Self::execute`], and fails on a server that takes no writes.
    pub async fn execute_on_primary(&mut self, sql: &str) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => self.execute(sql).await,
            Self::Postgres(postgres) => postgres.execute_on_primary(sql).await,
        }
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => self.execute("COMMIT").await,
            Self::Postgres(postgres) => postgres.commit().await,
        }
    }
}

/// One statement, with the values of `$1`, `$2` and so on.
pub struct Query {
    sql: Cow<'static, str>,
    values: Vec<Value>,
}

pub enum Value {
    Integer(i64),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

pub fn query(sql: impl Into<Cow<'static, str>>) -> Query {
    Query { sql: sql.into(), values: Vec::new() }
}

impl Query {
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    pub async fn execute(self, connection: &mut Connection) -> Result<(), Error> {
        self.fetch_all::<()>(connection).await.map(drop)
    }

    pub async fn fetch_first<R: Row>(
        self,
        connection: &mut Connection,
    ) -> Result<Option<R>, Error> {
        Ok(self.fetch_all(connection).await?.into_iter().next())
    }

    /// Of a statement that gives one number. No row counts as 0.
    pub async fn fetch_count(self, connection: &mut Connection) -> Result<i64, Error> {
        Ok(self.fetch_first(connection).await?.map_or(0, |(count,)| count))
    }

    pub async fn fetch_all<R: Row>(self, connection: &mut Connection) -> Result<Vec<R>, Error> {
        match connection {
            Connection::Sqlite(sqlite) => {
                let mut query = sqlx::query_as(AssertSqlSafe(self.sql.into_owned()));
                for value in self.values {
                    query = match value {
                        Value::Integer(number) => query.bind(number),
                        Value::Text(text) => query.bind(text),
                        Value::Bytes(bytes) => query.bind(bytes),
                    };
                }
                Ok(query.fetch_all(sqlite).await?)
            }
            Connection::Postgres(postgres) => {
                let values: Vec<_> = self.values.iter().map(Value::typed).collect();
                let rows = postgres.client.query_typed(&self.sql, &values).await?;
                rows.into_iter().map(|row| Ok(R::from_postgres(&row)?)).collect()
            }
        }
    }
}

impl Value {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        match self {
            Self::Integer(number) => (number, Type::INT8),
            Self::Text(text) => (text, Type::TEXT),
            Self::Bytes(bytes) => (bytes, Type::BYTEA),
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// A tuple of a row's first columns.
pub trait Row: for<'r> FromRow<'r, SqliteRow> + Send + Unpin {
    fn from_postgres(row: &tokio_postgres::Row) -> Result<Self, tokio_postgres::Error>;
}

macro_rules! row {
    ($($column:ident $index:literal),*) => {
        impl<$($column: FromSqlOwned + Send + Unpin),*> Row for ($($column,)*)
        where
            Self: for<'r> FromRow<'r, SqliteRow>,
        {
            fn from_postgres(_row: &tokio_postgres::Row) -> Result<Self, tokio_postgres::Error> {
                Ok(($(_row.try_get::<usize, $column>($index)?,)*))
            }
        }
    };
}

row!();
row!(A 0);
row!(A 0, B 1);
row!(A 0, B 1, C 2);
row!(A 0, B 1, C 2, D 3);
row!(A 0, B 1, C 2, D 3, E 4);

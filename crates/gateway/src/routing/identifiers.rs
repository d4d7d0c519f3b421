//! Finding one identifier in a request's query, cookies and headers.

use cookie::Cookie;
use http::header::{COOKIE, HeaderName};
use percent_encoding::percent_decode_str;
use selvedge_model::tenancy::{Identifier, Routing};

use super::{Head, Label};

/// The names under which one identifier travels.
pub struct Sources {
    query: String,
    cookie: String,
    header: Option<HeaderName>,
}

/// A value is no DNS label, or one source gave two different values.
#[derive(Debug)]
pub struct Malformed;

impl Sources {
    pub fn new(routing: &Routing, identifier: Identifier) -> Self {
        Self {
            query: routing.query_name(identifier).into(),
            cookie: routing.cookie_name(identifier).into(),
            header: routing.header_name(identifier).parse().ok(),
        }
    }

    /// The first source that has a value decides, and later ones are not read.
    pub fn find(&self, head: &Head) -> Result<Option<Label>, Malformed> {
        let mut found = None;
        for read in [Self::read_query, Self::read_cookies, Self::read_headers] {
            read(self, head, &mut found)?;
            if found.is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// Whether the cookie is absent, or names `chosen` and nothing else.
    pub fn cookies_allow(&self, head: &Head, chosen: Label) -> bool {
        self.read_cookies(head, &mut Some(chosen)).is_ok()
    }

    fn read_query(&self, head: &Head, found: &mut Option<Label>) -> Result<(), Malformed> {
        form_urlencoded::parse(head.query.as_bytes())
            .filter(|(name, _)| *name == self.query)
            .try_for_each(|(_, value)| agree(found, &value))
    }

    fn read_cookies(&self, head: &Head, found: &mut Option<Label>) -> Result<(), Malformed> {
        for line in head.headers.get_all(COOKIE) {
            let line = String::from_utf8_lossy(line.as_bytes());
            for cookie in Cookie::split_parse(&*line).flatten() {
                if cookie.name() == self.cookie {
                    agree(found, &percent_decode_str(cookie.value_trimmed()).decode_utf8_lossy())?;
                }
            }
        }
        Ok(())
    }

    fn read_headers(&self, head: &Head, found: &mut Option<Label>) -> Result<(), Malformed> {
        for line in self.header.iter().flat_map(|name| head.headers.get_all(name)) {
            // A proxy in front may have joined repeated lines with commas.
            for value in line.to_str().map_err(|_| Malformed)?.split(',') {
                agree(found, value.trim())?;
            }
        }
        Ok(())
    }
}

fn agree(found: &mut Option<Label>, value: &str) -> Result<(), Malformed> {
    if value.is_empty() {
        return Ok(());
    }
    let label = Label::new(value).ok_or(Malformed)?;
    if *found.get_or_insert(label) == label { Ok(()) } else { Err(Malformed) }
}

//! Which requests count, and under which key.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::web::address;
use crate::web::paths::Pattern;

/// As a web limit has them by default.
const PREFIXES: (u8, u8) = (32, 56);

pub trait Request {
    fn time(&self) -> Option<&str>;
    fn address(&self) -> Option<&str>;
    /// A path and query, a URL, or a whole request line.
    fn target(&self) -> Option<&str>;
    /// By its `plain_name`.
    fn field(&self, name: &str) -> Option<&str>;
}

/// The same for "User-Agent", "user_agent" and "userAgent".
pub fn plain_name(name: &str) -> String {
    let kept = name.chars().filter(char::is_ascii_alphanumeric);
    kept.map(|it| it.to_ascii_lowercase()).collect()
}

pub enum Key {
    Address,
    Path,
    Everybody,
    Query(String),
    /// With whether it may be a credential.
    Field(String, bool),
}

impl Key {
    pub fn named(text: &str) -> Self {
        let (source, name) = text.split_once(':').unwrap_or(("", text));
        match (&*plain_name(source), &*plain_name(name)) {
            ("query", _) => Self::Query(name.trim().into()),
            ("", "ip") => Self::Address,
            ("", "path") => Self::Path,
            ("", "none") => Self::Everybody,
            (_, name) => {
                let is_open = ["user", "useragent", "referer", "referrer", "host"].contains(&name);
                Self::Field(name.into(), !is_open)
            }
        }
    }
}

pub struct Choice {
    pub key: Key,
    /// None of them means every request.
    pub paths: Vec<Pattern>,
}

/// (path, query)
fn parts_of(target: &str) -> Option<(Cow<'_, str>, &str)> {
    let url = target
        .split(' ')
        .find(|it| it.starts_with('/') || it.contains("://"))?;
    let local = match url.split_once("://").filter(|_| !url.starts_with('/')) {
        Some((_, rest)) => rest.find('/').map_or("/", |at| &rest[at..]),
        None => url,
    };
    let (path, query) = local.split_once('?').unwrap_or((local, ""));
    Some((percent_decode_str(path).decode_utf8_lossy(), query))
}

impl Choice {
    pub fn covers(&self, request: &impl Request) -> bool {
        let path = || Some(parts_of(request.target()?)?.0);
        self.paths.is_empty()
            || path().is_some_and(|path| self.paths.iter().any(|it| it.matches(&path)))
    }

    /// The key that was asked for, and whether it may be a credential.
    pub fn key_of<'a>(&self, request: &'a impl Request) -> Option<(Cow<'a, str>, bool)> {
        let (key, is_secret) = match &self.key {
            Key::Address => (client_of(request)?, false),
            Key::Path => (parts_of(request.target()?)?.0, false),
            Key::Everybody => ("everybody".into(), false),
            Key::Query(name) => {
                let pairs = parts_of(request.target()?)?.1.split('&');
                let (_, value) = pairs
                    .filter_map(|it| it.split_once('='))
                    .find(|it| it.0 == name)?;
                (percent_decode_str(value).decode_utf8_lossy(), true)
            }
            Key::Field(name, is_secret) => (request.field(name)?.trim().into(), *is_secret),
        };
        (!key.is_empty() && key != "-").then_some((key, is_secret))
    }
}

/// What a request with no key is counted under, as in a web limit.
pub fn client_of(request: &impl Request) -> Option<Cow<'_, str>> {
    let host = request.address()?;
    Some(address::key_of(host, PREFIXES).map_or(host.into(), Cow::Owned))
}

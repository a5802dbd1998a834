//! Reads a request from its ASGI scope or WSGI environ.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

use super::headers::item_of;
use super::web::PyProxies;

pub type Data<'a, 'py> = &'a Bound<'py, PyDict>;
type Text<'py> = Bound<'py, PyString>;

#[pyclass(frozen, module = "tidegate._native")]
pub struct Reader {
    is_asgi: bool,
    /// Has the `proxies` and `client_ip_header` for settings that give none.
    process: Py<PyAny>,
}

/// Who sent a request, as far as some settings believe it.
pub struct Origin<'py> {
    pub proxies: Bound<'py, PyProxies>,
    pub peer: Text<'py>,
    /// The name of the header that proxies add to, and all its lines.
    pub header: Text<'py>,
    pub forwarded: String,
}

fn text_in<'py>(data: Data<'_, 'py>, name: &Text<'py>) -> PyResult<Option<Text<'py>>> {
    Ok(data.get_item(name)?.and_then(|it| it.cast_into().ok()))
}

/// `name` is in lower case.
fn variable<'py>(data: Data<'_, 'py>, name: &str) -> PyResult<Option<Text<'py>>> {
    let has_prefix = !matches!(name, "content-length" | "content-type");
    let mut variable = String::with_capacity(5 + name.len());
    variable.push_str(if has_prefix { "HTTP_" } else { "" });
    variable.extend((name.chars()).map(|it| {
        if it == '-' {
            '_'
        } else {
            it.to_ascii_uppercase()
        }
    }));
    text_in(data, &PyString::new(data.py(), &variable))
}

/// The values of a scope's first `most` header lines of one name, with commas between.
fn lines(scope: Data, name: &str, most: usize) -> PyResult<Option<String>> {
    let (py, mut found, mut count) = (scope.py(), None::<String>, 0);
    let pairs = match scope
        .as_any()
        .get_item(intern!(py, "headers"))?
        .cast_into::<PyList>()
    {
        Ok(pairs) => pairs,
        // Any iterable is allowed, and the app must be able to read it afterwards.
        Err(other) => {
            let pairs = super::raw::call(&py.get_type::<PyList>(), (other.into_inner(),))?;
            scope.set_item("headers", &pairs)?;
            pairs.cast_into()?
        }
    };
    for pair in &pairs {
        let own = item_of(&pair, 0)?.cast_into::<PyBytes>()?;
        if count < most && own.as_bytes().eq_ignore_ascii_case(name.as_bytes()) {
            let value = item_of(&pair, 1)?.cast_into::<PyBytes>()?;
            let text = found.get_or_insert_default();
            text.push_str(if count > 0 { "," } else { "" });
            text.push_str(&encoding_rs::mem::decode_latin1(value.as_bytes()));
            count += 1;
        }
    }
    Ok(found)
}

impl Reader {
    pub fn origin<'py>(
        &self,
        data: Data<'_, 'py>,
        settings: &Bound<'py, PyAny>,
    ) -> PyResult<Origin<'py>> {
        let py = data.py();
        let setting = |own: &Text<'py>, usual: &Text<'py>| match settings.getattr(own)? {
            unset if unset.is_none() => self.process.bind(py).getattr(usual),
            given => Ok(given),
        };
        let proxies =
            setting(intern!(py, "trusted_proxies"), intern!(py, "proxies"))?.cast_into()?;
        let header = intern!(py, "client_ip_header");
        let header = setting(header, header)?.cast_into::<PyString>()?;
        let forwarded = match self.is_asgi {
            true => lines(data, header.to_str()?, usize::MAX)?,
            false => variable(data, header.to_str()?)?.map(|it| it.to_string_lossy().into_owned()),
        };
        Ok(Origin {
            proxies,
            peer: self.peer(data)?,
            header,
            forwarded: forwarded.unwrap_or_default(),
        })
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(is_asgi: bool, process: Py<PyAny>) -> Self {
        Self { is_asgi, process }
    }

    /// In upper case. A WebSocket opens with a GET.
    #[pyo3(signature = (data, /))]
    pub fn method<'py>(&self, data: &Bound<'py, PyDict>) -> PyResult<Text<'py>> {
        let py = data.py();
        let name = if self.is_asgi {
            intern!(py, "method")
        } else {
            intern!(py, "REQUEST_METHOD")
        };
        let method = text_in(data, name)?.unwrap_or_else(|| intern!(py, "GET").clone());
        let text = method.to_string_lossy();
        Ok(match text.bytes().any(|it| it.is_ascii_lowercase()) {
            true => PyString::new(py, &text.to_uppercase()),
            false => method.clone(),
        })
    }

    /// The value that the app would read. `name` is in lower case.
    #[pyo3(signature = (data, name, /))]
    pub fn header<'py>(
        &self,
        data: &Bound<'py, PyDict>,
        name: &str,
    ) -> PyResult<Option<Text<'py>>> {
        match self.is_asgi {
            true => Ok(lines(data, name, 1)?.map(|it| PyString::new(data.py(), &it))),
            false => variable(data, name),
        }
    }

    /// The address at the other end of the connection, or "".
    #[pyo3(signature = (data, /))]
    fn peer<'py>(&self, data: &Bound<'py, PyDict>) -> PyResult<Text<'py>> {
        let py = data.py();
        let peer = match self.is_asgi {
            true => (data.get_item(intern!(py, "client"))?)
                .and_then(|it| item_of(&it, 0).ok()?.cast_into().ok()),
            false => text_in(data, intern!(py, "REMOTE_ADDR"))?,
        };
        Ok(peer.unwrap_or_else(|| intern!(py, "").clone()))
    }

    /// The client as limits count it.
    #[pyo3(signature = (data, settings, /))]
    pub fn address<'py>(
        &self,
        data: &Bound<'py, PyDict>,
        settings: &Bound<'py, PyAny>,
    ) -> PyResult<Text<'py>> {
        let py = data.py();
        let prefix = |name| settings.getattr(name)?.extract();
        let prefixes = (
            prefix(intern!(py, "ipv4_prefix"))?,
            prefix(intern!(py, "ipv6_prefix"))?,
        );
        let it = self.origin(data, settings)?;
        Ok((it.proxies.get()).client_key(prefixes, it.header.to_str()?, &it.peer, &it.forwarded))
    }
}

//! Settings that may be secrets. The pipeline file is stored and shown, so those must come from the environment.

use super::setting::{Checked, Setting, Table};
use crate::{Error, Result};

/// Headers whose names hold one of these are secrets.
const SECRET_WORDS: [&str; 5] = ["auth", "cookie", "key", "secret", "token"];

/// A text that is written in the file, or as `{ env = "NAME" }`. The variable is read each time it is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Written(String),
    Variable(String),
}

impl Value {
    pub(super) fn read(setting: &Setting) -> Checked<Self> {
        Ok(match setting.is_table() {
            true => Self::Variable(setting.table(&["env"])?.require("env")?.text()?.to_owned()),
            false => Self::Written(setting.scalar()?),
        })
    }

    pub(super) fn read_secret(setting: &Setting) -> Checked<Self> {
        match Self::read(setting)? {
            Self::Written(_) => Err(setting.secret_fault(format!(
                "`{}` is a secret, and this file is stored and shown: write {{ env = \"VARIABLE\" }} in its place",
                setting.name
            ))),
            variable => Ok(variable),
        }
    }

    pub fn get(&self) -> Result<String> {
        match self {
            Self::Written(text) => Ok(text.clone()),
            Self::Variable(name) => std::env::var(name).map_err(|_| {
                Error::Pipeline(format!("the pipeline needs the environment variable {name}: set it for the server"))
            }),
        }
    }
}

/// The error does not show the text, which may hold a secret.
pub fn web_address(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Error::Pipeline("`url` must begin with http:// or https://; load a file with `trueup load`".into())
    })
}

pub(super) fn address(setting: &Setting, has_password: impl Fn(&str) -> Result<bool>) -> Checked<Value> {
    match Value::read(setting)? {
        Value::Written(text) if has_password(&text).map_err(|error| setting.secret_fault(error.to_string()))? => {
            Value::read_secret(setting)
        }
        value => Ok(value),
    }
}

/// An `http://` or `https://` address, and the table's `headers` for it.
pub(super) fn web_request(url: &Setting, table: &Table) -> Checked<(Value, Vec<(String, Value)>)> {
    let headers = table.optional("headers", Setting::entries)?.unwrap_or_default();
    let url = address(url, |text| Ok(web_address(text)?.password().is_some()))?;
    Ok((url, headers.iter().map(header).collect::<Checked<_>>()?))
}

fn header(setting: &Setting) -> Checked<(String, Value)> {
    let name = reqwest::header::HeaderName::try_from(setting.name)
        .map_err(|_| setting.fault(format!("{:?} cannot name a header", setting.name)))?;
    let is_secret = SECRET_WORDS.iter().any(|word| name.as_str().contains(word));
    Ok((name.to_string(), if is_secret { Value::read_secret(setting)? } else { Value::read(setting)? }))
}

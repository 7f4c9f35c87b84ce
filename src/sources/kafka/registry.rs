//! A client of Confluent's schema registry, which remembers what it is told.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::runtime::Handle;
use url::Url;

use crate::decode::AvroSchema;
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_SCHEMAS_KEPT: usize = 10_000;
const MOST_REFERENCES: usize = 100;
/// An id that the registry did not know is asked for again after this long.
const ASK_AGAIN: Duration = Duration::from_secs(10);
/// The registry's codes for no such subject, version and schema. Any other 404 may come from a wrong URL.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// A schema, or the reason for rejecting the messages that name it.
type Lookup = Result<Arc<AvroSchema>, String>;

pub struct Registry {
    runtime: Handle,
    http: reqwest::Client,
    url: Url,
    login: Option<(String, String)>,
    known: Mutex<HashMap<u32, (Lookup, Instant)>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Vec<Reference>,
    error_code: u32,
}

#[derive(PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl Registry {
    pub fn new(runtime: &Handle, url: &Url, login: Option<(String, String)>) -> Result<Self> {
        let mut http = reqwest::Client::builder().timeout(PATIENCE);
        if url.scheme() == "http" {
            // A machine may have no roots of trust, and needs none for this.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| Error::Pipeline(format!("cannot set up HTTP for {url}: {error}")))?;
        Ok(Self { runtime: runtime.clone(), http, url: url.clone(), login, known: Mutex::default() })
    }

    pub fn schema(&self, id: u32) -> Result<Lookup> {
        // Held while asking, so that the threads that meet a new id ask once.
        let mut known = self.known.lock();
        if let Some((lookup, _)) = known.get(&id).filter(|(lookup, when)| lookup.is_ok() || when.elapsed() < ASK_AGAIN)
        {
            return Ok(lookup.clone());
        }
        let mut texts = Vec::new();
        let lookup = self
            .collect(&["schemas", "ids", &id.to_string()], &mut Vec::new(), &mut texts)?
            .and_then(|()| AvroSchema::parse(&texts).map(Arc::new))
            .map_err(|why| format!("the message's schema, {id}, cannot be used: {why}"));
        if known.len() >= MOST_SCHEMAS_KEPT {
            known.clear();
        }
        known.insert(id, (lookup.clone(), Instant::now()));
        Ok(lookup)
    }

    /// Adds to `texts` the schemas that the one at `path` refers to, and then that one.
    fn collect(&self, path: &[&str], seen: &mut Vec<Reference>, texts: &mut Vec<String>) -> Result<Result<(), String>> {
        let Answer { schema, kind, references, .. } = self.get(path)?;
        let Some(schema) = schema else { return Ok(Err(format!("the registry has no {}", path.join("/")))) };
        if let Some(kind) = kind.filter(|kind| kind != "AVRO") {
            return Ok(Err(format!("it is {kind}, not Avro")));
        }
        for reference in references {
            if seen.len() >= MOST_REFERENCES {
                return Ok(Err(format!("it refers to more than {MOST_REFERENCES} others")));
            }
            if !seen.contains(&reference) {
                let (subject, version) = (reference.subject.clone(), reference.version.to_string());
                seen.push(reference);
                if let Err(why) = self.collect(&["subjects", &subject, "versions", &version], seen, texts)? {
                    return Ok(Err(why));
                }
            }
        }
        texts.push(schema);
        Ok(Ok(()))
    }

    fn get(&self, path: &[&str]) -> Result<Answer> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = self.http.get(url);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let fault = |why: &dyn std::fmt::Display| {
            Error::Unavailable(format!("the schema registry at {} gave no schema ({why}); check `avro`", self.url))
        };
        self.runtime.block_on(async {
            let response = request.send().await.map_err(|error| fault(&error))?;
            let (status, answer) = (response.status(), response.json::<Answer>().await.unwrap_or_default());
            let is_clear = answer.schema.is_some() || NOT_FOUND.contains(&answer.error_code);
            if is_clear { Ok(answer) } else { Err(fault(&status)) }
        })
    }
}

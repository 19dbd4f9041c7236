//! The serializers that write Avro container files.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::Refusal;
use crate::event::EventRef;
use crate::format::avro::{Codec, Schema, Writer, put_event};
use crate::host::Random;

const URL_HEADER: &str = "flume.avro.schema.url";
const LITERAL_HEADER: &str = "flume.avro.schema.literal";
const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#
);
/// The bytes of schemas that are remembered. Senders choose them.
const MOST_REMEMBERED: usize = 8 << 20;

/// Fetches the text at a URL. `InvalidInput` says that trying again is of no use.
pub(crate) type LoadSchema = Arc<dyn Fn(&str) -> io::Result<Vec<u8>> + Send + Sync>;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub content: Content,
    pub codec: Codec,
    pub block_len: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    /// Headers and body.
    Events,
    /// Each body is a datum already, of the schema that its headers name, or else this URL.
    Bodies { default_url: Option<String> },
}

pub(super) struct AvroFile {
    writer: Writer,
    schema: Option<Arc<Named>>,
}

struct Named {
    text: Vec<u8>,
    schema: Schema,
    fingerprint: u64,
}

/// The schemas that URLs and literals have come to.
pub(super) struct Schemas {
    load: LoadSchema,
    /// By URL, and by literal. An error is why no event can use it.
    known: [HashMap<String, Result<Arc<Named>, String>>; 2],
    remembered: usize,
}

impl Layout {
    pub fn append(
        &self,
        file: &mut Option<Box<AvroFile>>,
        event: EventRef<'_>,
        (schemas, random): (&mut Schemas, &dyn Random),
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let schema = match &self.content {
            Content::Events => None,
            Content::Bodies { default_url } => {
                let current = file.as_ref().and_then(|file| file.schema.as_ref());
                let schema = schemas.of(event, current, default_url.as_deref())?;
                schema.check(event.body())?;
                if current.is_some_and(|current| current.fingerprint != schema.fingerprint) {
                    return Err(Refusal::NeedsNewFile);
                }
                Some(schema)
            }
        };
        let file = match file {
            Some(file) => file,
            none => {
                let text = schema.as_ref().map_or(EVENT_SCHEMA.as_bytes(), |it| &it.text);
                let writer = Writer::begin(text, self.codec, random.bytes()?, out);
                none.insert(Box::new(AvroFile { writer, schema }))
            }
        };
        let block_len = file.writer.append(|block| match self.content {
            Content::Events => put_event(block, event),
            Content::Bodies { .. } => block.extend_from_slice(event.body()),
        });
        if block_len >= self.block_len {
            file.seal(out)?;
        }
        Ok(())
    }
}

impl AvroFile {
    pub fn seal(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.writer.end_block(out)
    }
}

impl Named {
    fn parse(text: Vec<u8>) -> Result<Arc<Named>, String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec();
        let schema = Schema::parse(&text).map_err(|error| error.to_string())?;
        Ok(Arc::new(Named { text, fingerprint: schema.fingerprint(), schema }))
    }

    /// One bad body would make the rest of its block unreadable.
    fn check(&self, mut body: &[u8]) -> Result<(), Refusal> {
        let unfit = |why| Refusal::Unfit(format!("its body is no datum of its schema: {why}"));
        self.schema.skip_datum(&mut body).map_err(|error| unfit(error.to_string()))?;
        if body.is_empty() { Ok(()) } else { Err(unfit("bytes are left over".into())) }
    }
}

impl Schemas {
    pub fn new(load: LoadSchema) -> Schemas {
        Schemas { load, known: Default::default(), remembered: 0 }
    }

    fn of(
        &mut self,
        event: EventRef<'_>,
        current: Option<&Arc<Named>>,
        default_url: Option<&str>,
    ) -> Result<Arc<Named>, Refusal> {
        match (event.header(URL_HEADER), event.header(LITERAL_HEADER), default_url) {
            (Some(url), ..) => self.look_up(url, true)?.map_err(Refusal::Unfit),
            (_, Some(literal), _) => self.look_up(literal, false)?.map_err(Refusal::Unfit),
            // A fault in the configured URL is not the event's.
            (.., Some(url)) => self.look_up(url, true)?.map_err(|reason| {
                io::Error::other(format!("`serializer.schemaURL`: {reason}")).into()
            }),
            _ => current.cloned().ok_or_else(|| {
                Refusal::Unfit(format!("it has neither `{URL_HEADER}` nor `{LITERAL_HEADER}`"))
            }),
        }
    }

    fn look_up(&mut self, key: &str, is_url: bool) -> io::Result<Result<Arc<Named>, String>> {
        if let Some(known) = self.known[usize::from(is_url)].get(key) {
            return Ok(known.clone());
        }
        let found = match if is_url { (self.load)(key) } else { Ok(key.into()) } {
            Ok(text) => Named::parse(text),
            // Not remembered, since the file may be there by the next event.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                return Ok(Err(format!("its schema's URL is of no use: {error}")));
            }
            Err(error) => return Err(error),
        };
        self.remembered += key.len() + found.as_ref().map_or(256, |it| 256 + it.text.len());
        if self.remembered > MOST_REMEMBERED {
            *self = Schemas::new(self.load.clone());
        }
        self.known[usize::from(is_url)].insert(key.to_owned(), found.clone());
        Ok(found)
    }
}

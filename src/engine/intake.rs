//! The way in for an input that never ends. Each block comes with actions, such as the offsets at its end, that
//! are committed with its rows. Blocks are committed in order, so the actions never run ahead of the rows.

use std::sync::Arc;

use super::Engine;
use super::core::Core;
use super::pieces::Group;
use super::write::{Writer, Written};
use crate::Result;
use crate::decode::Decoded;
use crate::parallel::Ordered;
use crate::store::Action;

/// After an error, what was pushed since the last flush may have been committed up to any block.
pub struct Intake {
    core: Arc<Core>,
    stream: usize,
    /// What rows that are past retention are said to come from.
    origin: Arc<str>,
    decoding: Ordered<(Group, Vec<Action>)>,
    writer: Writer,
}

impl Engine {
    pub(crate) fn intake(&self, stream: usize, origin: &str) -> Intake {
        let core = self.core();
        Intake {
            stream,
            origin: origin.into(),
            decoding: core.ordered(),
            writer: Writer::new(&core, stream, None),
            core,
        }
    }
}

impl Intake {
    /// Adds a block behind which more are waiting. It holds room that others need, so flush before any long wait.
    pub fn push(
        &mut self,
        decode: impl FnOnce() -> Result<Vec<Decoded>> + Send + 'static,
        actions: Vec<Action>,
    ) -> Result<()> {
        self.writer.reserve();
        let (core, stream, origin) = (Arc::clone(&self.core), self.stream, Arc::clone(&self.origin));
        match self.decoding.push(move || Ok((core.group_all(stream, &origin, decode()?)?, actions)))? {
            Some((group, actions)) => self.writer.gather(group, actions),
            None => Ok(()),
        }
    }

    /// Adds a last block, and returns when all since the flush before is durable and visible.
    pub fn flush(&mut self, decoded: Vec<Decoded>, actions: Vec<Action>) -> Result<Written> {
        let last = self.core.group_all(self.stream, &self.origin, decoded)?;
        while let Some((group, actions)) = self.decoding.next()? {
            self.writer.gather(group, actions)?;
        }
        self.writer.gather(last, actions)?;
        std::mem::replace(&mut self.writer, Writer::new(&self.core, self.stream, None)).finish(None)
    }
}

impl Core {
    pub(super) fn group_all(&self, stream: usize, origin: &str, parts: Vec<Decoded>) -> Result<Group> {
        let mut all = Group::default();
        for decoded in parts {
            all.absorb(self.group(stream, origin, decoded)?);
        }
        Ok(all)
    }
}

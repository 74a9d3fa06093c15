//! Where to start reading, and whether the source still has all that the target holds.

use tapline::GapCause;

use crate::journal::{Journal, Reader};
use crate::source::Source;
use crate::target::Checkpoint;
use crate::{Error, ErrorKind, Reason, Result};

pub(crate) struct Start {
    pub reader: Reader,
    /// The source's last commit before the reader's position, or 0.
    pub token: u64,
    /// See [`Checkpoint::commit_time`].
    pub commit_time: u64,
    /// Why the journal does not continue from the target's position, if it does not.
    pub reload: Option<Reason>,
}

/// Finds the place to read from. `reload` is a reason not to continue that is known already.
pub(crate) fn start(
    source: &dyn Source,
    checkpoint: Option<Checkpoint>,
    mut witnessed: u64,
    mut reload: Option<Reason>,
) -> Result<Start> {
    let journal = &source.journal();
    let checkpoint = match checkpoint {
        Some(checkpoint) if source.replays_log() => Some(found_again(journal, checkpoint)?),
        checkpoint => checkpoint,
    };
    if let Some(checkpoint) = checkpoint.filter(|_| reload.is_none()) {
        if checkpoint.journal != journal.id() {
            reload = Some(Reason::NewJournal);
        } else {
            match journal.read_after(checkpoint.position) {
                Ok(_) if is_undone(journal, checkpoint)? => {
                    (witnessed, reload) = (0, Some(Reason::LostPlace));
                }
                // What the source has lost must not be applied now.
                Ok(_) if source.offers_scan() && rewinds_after(journal, checkpoint)? => {
                    reload = Some(Reason::Gap);
                }
                Ok(reader) => {
                    return Ok(Start {
                        reader,
                        token: checkpoint.token,
                        commit_time: checkpoint.commit_time,
                        reload,
                    });
                }
                Err(error) if error.kind() == ErrorKind::Lost => {
                    reload = Some(Reason::LostPlace);
                }
                Err(error) => return Err(error),
            }
        }
    }
    if !source.offers_scan() {
        return Ok(Start {
            reader: journal.read_from_start()?,
            token: 0,
            commit_time: 0,
            reload,
        });
    }
    // Every table will be scanned, so the backlog is of no use.
    let reader = journal.read_after(journal.settled_position()?)?;
    let token = journal.last_token()?;
    if let Some(checkpoint) = checkpoint.filter(|_| reload != Some(Reason::Replace)) {
        check_source_has(source, checkpoint, witnessed)?;
    }
    Ok(Start {
        reader,
        token,
        commit_time: 0,
        reload,
    })
}

/// Moves a checkpoint whose position a power cut has taken to where its commit is now.
fn found_again(journal: &Journal, checkpoint: Checkpoint) -> Result<Checkpoint> {
    if checkpoint.journal != journal.id() || journal.holds(checkpoint.position)? {
        return Ok(checkpoint);
    }
    let mut reader = journal.read_from_start()?;
    let end = journal.end()?;
    while let Some(event) = reader.next()? {
        let tapline::Event::Begin(transaction) = event else {
            continue;
        };
        let position = transaction.position;
        if (transaction.token, transaction.commit_time)
            == (checkpoint.token, checkpoint.commit_time)
        {
            return Ok(Checkpoint {
                position,
                ..checkpoint
            });
        } else if transaction.token >= checkpoint.token || position >= end {
            break;
        }
    }
    Ok(checkpoint)
}

/// Whether the target's last commit has been aborted since, as it can be after a power cut.
fn is_undone(journal: &Journal, checkpoint: Checkpoint) -> Result<bool> {
    match journal.is_still_committed(checkpoint.position, checkpoint.token)? {
        Some(committed) => Ok(!committed),
        None => {
            let message = "the target's last transaction is in doubt until its host is started";
            Err(Error::new(ErrorKind::Unavailable, message))
        }
    }
}

/// Whether the backlog holds a gap at which the source went back.
fn rewinds_after(journal: &Journal, checkpoint: Checkpoint) -> Result<bool> {
    let last = journal.last_rewind()?;
    if last.is_none_or(|rewind| rewind.journal_token < checkpoint.token) {
        return Ok(false);
    }
    let mut reader = journal.read_after(checkpoint.position)?;
    let end = journal.end()?;
    while let Some(event) = reader.next()? {
        match event {
            tapline::Event::Gap(gap) if gap.cause == GapCause::SourceRewound => return Ok(true),
            tapline::Event::End(position) if position >= end => break,
            _ => {}
        }
    }
    Ok(false)
}

pub(crate) fn rewound() -> Error {
    Error::new(
        ErrorKind::SourceRewound,
        "the target holds transactions that the source has lost, as after a restore from a \
         backup or a power cut, so it may be the last good copy",
    )
}

/// Refuses to reload over the last good copy.
fn check_source_has(source: &dyn Source, checkpoint: Checkpoint, witnessed: u64) -> Result<()> {
    let journal = &source.journal();
    let next_step = "save what you need from the target, then run this with --replace to reload it";
    if checkpoint.token == 0 {
        return Ok(());
    }
    let is_new = checkpoint.journal != journal.id();
    if is_new && journal.first_token()? == 0 {
        let message = "capture was started afresh at the source, so nothing tells whether it is \
            the same database and still has all that the target holds";
        return Err(Error::new(ErrorKind::SourceRewound, message).with_next_step(next_step));
    }
    match source_has(source, checkpoint, witnessed)? {
        true => Ok(()),
        false => Err(rewound().with_next_step(next_step)),
    }
}

/// Whether the target's last commit is in the history of the source as it is now.
///
/// Tokens grow, but by the clock, so a higher one alone proves nothing: the source may have gone
/// back and then on. The journal is searched for the commit itself, or for a gap that spans it.
fn source_has(source: &dyn Source, checkpoint: Checkpoint, witnessed: u64) -> Result<bool> {
    let journal = &source.journal();
    let (token, is_new) = (checkpoint.token, checkpoint.journal != journal.id());
    let rewind = journal.last_rewind()?;
    if rewind.is_some_and(|rewind| rewind.source_token < token && token <= rewind.journal_token) {
        return Ok(false);
    }
    let mut reader = journal.read_from_start()?;
    let is_cut_off =
        reader.position() <= checkpoint.position && !journal.holds(checkpoint.position)?;
    let may_be_pruned = journal.is_pruned()? && !is_cut_off;
    let mut has = match (is_new, may_be_pruned) {
        (true, _) => journal.first_token()? >= token,
        // A journal that came back from a backup has not seen the target get this far.
        (false, true) => witnessed >= token,
        (false, false) => journal.first_token()? == token,
    };
    let mut passed = is_new || may_be_pruned;
    let end = journal.end()?;
    while let Some(event) = reader.next()? {
        match event {
            tapline::Event::Begin(transaction) if transaction.position > end => break,
            tapline::Event::Begin(transaction) if transaction.token != 0 => {
                let seen = transaction.token;
                has |=
                    seen == token && [0, transaction.commit_time].contains(&checkpoint.commit_time);
                passed |= seen >= token;
            }
            tapline::Event::Gap(gap) if gap.source_token != 0 => {
                let reached = gap.source_token;
                has = match gap.cause {
                    _ if reached <= token => reached == token,
                    // The journal had not got to the commit, and the source is beyond it. A log may
                    // have been restored with the journal, and have got that far by other commits.
                    GapCause::SourceAhead if !passed => !source.replays_log(),
                    _ => has,
                };
                passed |= reached >= token;
            }
            _ => {}
        }
    }
    Ok(has)
}

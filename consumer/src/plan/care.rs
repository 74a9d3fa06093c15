//! How much care is taken over batches.

/// How batches are applied. After a failure, each way in turn narrows down its cause.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Care {
    /// Several at once, where they are independent.
    #[default]
    Parallel,
    /// One after another.
    InSeries,
    /// As many transactions at once as will pass, under the requests' policies for the others.
    Resolving,
    /// Each transaction is committed by itself, so that all before a faulty one are applied.
    ByTransaction,
    /// Each change is also a set of its own, so that a failure names its row.
    ByChange,
}

//! Accounts, users, associations and QOS, and the priorities that follow from them.

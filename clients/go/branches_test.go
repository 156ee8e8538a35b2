package dreamd_test

import (
	"testing"

	"example.com/dreamd"
)

func TestWhatARewindSetsAsideCanBeFoundReadAndRestored(t *testing.T) {
	session := connect(t).Session(newID())
	must(session.Append(t.Context(), []any{user("Which?"), answer("The walrus."), user("Sure?")}))(t)
	must(session.Rewind(t.Context(), 1))(t)
	must(session.Append(t.Context(), answer("The otter.")))(t)

	branches := all(t, session.Branches(t.Context()))
	wantEqual(t, len(branches), 1)
	branch := branches[0].Branch
	wantEqual(t, []int64{branches[0].FirstSequence, branches[0].LastSequence}, []int64{2, 3})
	wantEqual(t, len(must(session.Search(t.Context(), "walrus", 0))(t)), 0)
	hit := must(session.SearchWithBranches(t.Context(), "walrus", 0))(t)[0]
	wantEqual(t, []int64{hit.Branch, hit.Sequence}, []int64{branch, 2})
	wantMessages(t, all(t, session.BranchLog(t.Context(), branch, 2, 0)), answer("The walrus."), user("Sure?"))

	wantEqual(t, must(session.RewindToBranch(t.Context(), branch, 2))(t), 2)
	wantMessages(t, must(session.Context(t.Context()))(t).Messages, user("Which?"), answer("The walrus."))
	wantError(t, errorOf(session.RewindToBranch(t.Context(), 99, 0)), dreamd.ErrNotFound)
}

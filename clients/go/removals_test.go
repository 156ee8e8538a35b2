package dreamd_test

import (
	"strconv"
	"testing"

	"example.com/dreamd"
)

func TestRedactAndDeleteGoThroughAllPages(t *testing.T) {
	const moreThanAPage = 1001
	client, run := connect(t), newID()
	labels := map[string]string{"run": run}
	for number := range moreThanAPage {
		must(client.Session(run+strconv.Itoa(number), dreamd.WithLabels(labels)).Append(t.Context(), user("PIN 9027")))(t)
	}
	wantEqual(t, len(must(client.Redact(t.Context(), "9027", labels, dreamd.WithDryRun()))(t)), moreThanAPage)
	wantEqual(t, len(must(client.Delete(t.Context(), labels))(t)), moreThanAPage)
	wantEqual(t, len(all(t, client.Sessions(t.Context(), labels))), 0)
}

package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
	"example.com/muster/internal/textenc"
)

const (
	readOnlyScope       = "https://www.googleapis.com/auth/compute.readonly"
	maxCredentialsBytes = 1 << 20
	outsideGCE          = "outside Compute Engine, set credentials_file= and project_name="
)

// credentials is what this package reads of a credentials file. The library reads the rest.
type credentials struct {
	Type         google.CredentialsType
	ProjectID    string `json:"project_id"`
	ClientSecret string `json:"client_secret"`
	RefreshToken string `json:"refresh_token"`
	PrivateKey   string `json:"private_key"`

	raw []byte
}

// login follows the order of application default credentials. The library's own search is not used:
// it decides once per process whether there is a metadata server, which at boot may be too early.
func (p *provider) login(ctx context.Context) (project, token string, err error) {
	file, err := p.readCredentials()
	if err != nil {
		return "", "", &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: err,
			Hint: "point credentials_file= or GOOGLE_APPLICATION_CREDENTIALS at a JSON credentials file"}
	}
	fetch := metadataToken
	if file.raw != nil {
		fetch = file.token
	}
	if token, err = p.token.Get(ctx, p.client, "check that the credentials file's key is still valid", fetch); err != nil {
		return "", "", err
	}
	p.args.Hide(token)

	if project = cmp.Or(p.args.Get("project_name"), os.Getenv("GOOGLE_CLOUD_PROJECT")); project != "" {
		return project, token, nil
	}
	// The VM's own project comes first, since a key may belong to another.
	id, err := askMetadata(ctx, restapi.NewMetadataClient(restapi.MetadataTimeout, outsideGCE), "project/project-id")
	if err != nil && file.ProjectID == "" {
		return "", "", fmt.Errorf("find the project: %w", err)
	}
	return cmp.Or(strings.TrimSpace(string(id)), file.ProjectID), token, nil
}

// readCredentials returns the zero value when there is no file to read.
func (p *provider) readCredentials() (credentials, error) {
	var file credentials
	path := cmp.Or(p.args.Get("credentials_file"), gcloudFile())
	if path == "" {
		return file, nil
	}
	text, err := textenc.ReadFile(path, maxCredentialsBytes)
	if err != nil {
		return file, err
	}
	file.raw = []byte(text)
	if json.Unmarshal(file.raw, &file) != nil || file.Type == "" {
		return file, fmt.Errorf("%s is not a Google credentials file", path)
	}
	for _, secret := range []string{file.ClientSecret, file.RefreshToken, file.PrivateKey} {
		p.args.Hide(secret)
	}
	return file, nil
}

// gcloudFile returns the file that `gcloud auth application-default login` wrote, if there is one.
func gcloudFile() string {
	dir := os.Getenv("APPDATA")
	if runtime.GOOS != "windows" {
		dir = filepath.Join(os.Getenv("HOME"), ".config")
	}
	path := filepath.Join(dir, "gcloud", "application_default_credentials.json")
	if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
		return ""
	}
	return path
}

func (c credentials) token(ctx context.Context) (*oauth2.Token, error) {
	// Any type is accepted: the file is the operator's own, and the HTTP API cannot name one.
	creds, err := google.CredentialsFromJSONWithType(ctx, c.raw, c.Type, readOnlyScope)
	if err != nil {
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Hint: "check the credentials file", Err: err}
	}
	return creds.TokenSource.Token()
}

func metadataToken(ctx context.Context) (*oauth2.Token, error) {
	body, err := askMetadata(ctx, restapi.NewTokenClient(outsideGCE), "instance/service-accounts/default/token")
	if restapi.HasStatus(err, http.StatusNotFound) {
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: errors.New("this VM has no service account"),
			Hint: "attach one that has compute.instances.list, or set credentials_file="}
	} else if err != nil {
		return nil, err
	}
	var token oauth2.Token
	if json.Unmarshal(body, &token) != nil {
		return nil, errors.New("the metadata server's reply is not a token")
	}
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, nil
}

func askMetadata(ctx context.Context, client *http.Client, path string) ([]byte, error) {
	caller := restapi.Caller{
		Client:     client,
		Header:     http.Header{"Metadata-Flavor": {"Google"}},
		Permission: "access to the metadata server",
	}
	host := cmp.Or(os.Getenv("GCE_METADATA_HOST"), "169.254.169.254")
	return caller.Get(ctx, "http://"+host+"/computeMetadata/v1/"+path, maxCredentialsBytes)
}

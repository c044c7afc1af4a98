"""Runs moto's server with the one thing that its KMS lacks: it signs a digest as it is, and does not hash that again."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from moto import server
from moto.kms.responses import KmsResponse
from moto.kms.utils import ECDSAPrivateKey

answer_sign = KmsResponse.sign


def answer_only_for_digests(response):
    assert response._get_param("MessageType") == "DIGEST"
    return answer_sign(response)


def sign_digest(key, digest, algorithm):
    assert algorithm == "ECDSA_SHA_256"
    return key.private_key.sign(digest, ec.ECDSA(utils.Prehashed(hashes.SHA256())))


KmsResponse.sign = answer_only_for_digests
ECDSAPrivateKey.sign = sign_digest
server.main()
